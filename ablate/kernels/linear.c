// Computes linear layers and Muon's products. PyTorch's library for matrix products, MKL, is tuned
// for Intel's processors and for large matrices. On AMD's, these simple tiled products are faster
// for a small model.
//
// The sizes are (tokens, inputs, outputs), each at least 32. Where a size does not divide into
// tiles, the last tile overlaps the one before it. Both passes return 1 if memory runs out.

#include <stdlib.h>

#include "common.h"

#ifdef __AVX512F__
enum { LANES = 16 };
#else
enum { LANES = 8 };
#endif
enum { ROWS = 6, COLUMNS = 2 * LANES, TOKENS = 96 };  // A tile of sums fills 12 vector registers.
typedef float Vector __attribute__((vector_size(4 * LANES), aligned(4), may_alias));

#define TILES(size, step) (((size) + (step) - 1) / (step))
#define START(tile, size, step) ((tile + 1) * (step) < (size) ? (tile) * (step) : (size) - (step))

int linear_is_faster(void) {
#if defined(__x86_64__) && defined(__AVX2__)
    return __builtin_cpu_is("amd") != 0;
#else
    return 0;
#endif
}

// Computes one (ROWS, COLUMNS) tile of c = start + a panel. Inlining it would spill the sums.
__attribute__((noinline)) static void tile(float *c, int64_t c_row, const float *start,
                                           int64_t start_row, const float *a, int64_t a_row,
                                           int64_t a_column, const float *panel, int64_t depth) {
    if (depth < 1) __builtin_unreachable();  // Otherwise GCC copies the sums through memory.
    Vector sums[ROWS][2];
    EACH(r, ROWS)
        EACH(v, 2) sums[r][v] = *(Vector *)(start + r * start_row + LANES * v);
#pragma GCC unroll 4
    EACH(k, depth)
        EACH(r, ROWS)
            EACH(v, 2)
                sums[r][v] +=
                    a[r * a_row + k * a_column] * *(Vector *)(panel + k * COLUMNS + LANES * v);
    EACH(r, ROWS)
        EACH(v, 2) *(Vector *)(c + r * c_row + LANES * v) = sums[r][v];
}

// Cuts a (depth, columns) matrix, which may be transposed, into contiguous (depth, COLUMNS) panels.
static void pack(float *restrict panels, const float *b, int transposed, int64_t depth,
                 int64_t columns) {
    for (int64_t p = 0; p < TILES(columns, COLUMNS); p++, panels += depth * COLUMNS) {
        int64_t j = START(p, columns, COLUMNS);
        if (!transposed)
            EACH(k, depth)
                EACH(v, 2)
                    *(Vector *)(panels + k * COLUMNS + LANES * v) =
                        *(Vector *)(b + k * columns + j + LANES * v);
        else  // Eight rows at a time, since more would compete for the same lines of the cache.
            for (int64_t i = 0; i < COLUMNS; i += 8)
                EACH(k, depth)
                    EACH(r, 8) panels[k * COLUMNS + i + r] = b[(j + i + r) * depth + k];
    }
}

// Asks the cache for part number `part` of an array, whose parts each hold `size` floats. With one
// part for each tile, the next block of tokens arrives while this one is multiplied. A prefetch
// past the array's end does nothing.
static inline void prefetch(const float *x, int64_t part, int64_t size) {
    for (int64_t i = 0; i < size; i += 16) __builtin_prefetch(x + part * size + i, 0, 2);
}

// Computes c = a b + bias from the panels of b. The bias may be null.
static void multiply(float *c, const float *a, const float *panels, const float *bias, int64_t rows,
                     int64_t depth, int64_t columns) {
    static const float zeros[COLUMNS];
    int64_t across = TILES(columns, COLUMNS), a_part = TILES(ROWS * depth, across);
    EACH(t, TILES(rows, ROWS))
        EACH(p, across) {
            int64_t i = START(t, rows, ROWS), j = START(p, columns, COLUMNS);
            prefetch(a + (i + ROWS) * depth, p, a_part);
            prefetch(c + (i + ROWS) * columns, p, ROWS * COLUMNS);
            tile(c + i * columns + j, columns, bias ? bias + j : zeros, 0, a + i * depth, depth, 1,
                 panels + p * depth * COLUMNS, depth);
        }
}

int linear_forward(const int64_t *n, float unused, float *x, float *weight, float *bias, float *y) {
    float *panels = aligned_alloc(64, TILES(n[2], COLUMNS) * COLUMNS * n[1] * sizeof(float));
    if (!panels) return 1;
    pack(panels, weight, 1, n[1], n[2]);
    multiply(y, x, panels, bias, n[0], n[1], n[2]);
    free(panels);
    return 0;
}

// Works through the tokens in blocks, so that both products find a block of dy in the cache.
int linear_backward(const int64_t *n, float unused, float *x, float *weight, float *bias, float *dy,
                    float *dx, float *dweight, float *dbias) {
    int64_t inputs = n[1], outputs = n[2], across = TILES(inputs, COLUMNS),
            down = TILES(outputs, ROWS);
    int64_t step =
        TILES(outputs, 32) * 32 + 16;  // Rows a power of two apart would compete for the cache.
    int64_t most = TOKENS + ROWS,
            size = (outputs + most + down * ROWS) * across * COLUMNS + most * step;
    float *weights = aligned_alloc(64, size * sizeof(float));
    if (!weights) return 1;
    float *xs = weights + outputs * across * COLUMNS, *dys = xs + most * across * COLUMNS;
    float (*sums)[ROWS][COLUMNS] = (void *)(dys + most * step);
    memset(sums, 0, down * across * sizeof *sums);
    if (dbias) memset(dbias, 0, outputs * sizeof(float));
    pack(weights, weight, 0, outputs, inputs);
    int64_t x_part = TILES(TOKENS * inputs, down * across),
            dy_part = TILES(TOKENS * outputs, down * across);
    for (int64_t t = 0, count; t < n[0]; t += count) {
        count = n[0] - t <= most ? n[0] - t : TOKENS;
        multiply(dx + t * inputs, dy + t * outputs, weights, NULL, count, outputs, inputs);
        pack(xs, x + t * inputs, 0, count, inputs);
        EACH(k, count) memcpy(dys + k * step, dy + (t + k) * outputs, outputs * sizeof(float));
        if (dbias)
            EACH(k, count) VECTORISED
                EACH(o, outputs) dbias[o] += dys[k * step + o];
        EACH(i, down)
            EACH(p, across) {
                prefetch(x + (t + count) * inputs, i * across + p, x_part);
                prefetch(dy + (t + count) * outputs, i * across + p, dy_part);
                float *sum = sums[i * across + p][0];
                tile(sum, COLUMNS, sum, COLUMNS, dys + START(i, outputs, ROWS), 1, step,
                     xs + p * count * COLUMNS, count);
            }
    }
    EACH(i, down)
        EACH(p, across)
            EACH(r, ROWS)
                memcpy(dweight + (START(i, outputs, ROWS) + r) * inputs + START(p, inputs, COLUMNS),
                       sums[i * across + p][r], COLUMNS * sizeof(float));
    free(weights);
    return 0;
}

// Runs Muon's Newton-Schulz iteration in place: x = (a + g (b + c g)) x, where g = x x^T. The sizes
// are (matrices, rows, columns, iterations), and the coefficients are a, b and c.
int newton_schulz(const int64_t *n, float unused, float *x, float *coefficients) {
    int64_t rows = n[1], columns = n[2], size = rows * (columns + COLUMNS) + columns * COLUMNS;
    float *panels = aligned_alloc(64, (size + 3 * rows * rows + 15) / 16 * 64);
    if (!panels) return 1;
    float *gram = panels + size, *inner = gram + rows * rows, *outer = inner + rows * rows;
    for (int64_t m = 0; m < n[0]; m++, x += rows * columns)
        EACH(iteration, n[3]) {
            pack(panels, x, 1, columns, rows);
            multiply(gram, x, panels, NULL, rows, columns, rows);
            EACH(i, rows * rows) inner[i] = coefficients[2] * gram[i];
            EACH(i, rows) inner[i * rows + i] += coefficients[1];
            pack(panels, inner, 0, rows, rows);
            multiply(outer, gram, panels, NULL, rows, rows, rows);
            EACH(i, rows) outer[i * rows + i] += coefficients[0];
            pack(panels, x, 0, rows, columns);
            multiply(x, outer, panels, NULL, rows, rows, columns);
        }
    free(panels);
    return 0;
}
