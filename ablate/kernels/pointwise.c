// Computes layers that PyTorch splits into several passes over memory, each in one pass.
// A backward pass takes the forward pass's inputs, the output's gradient, and the inputs'
// gradients.

#include "common.h"

static inline float inverse_rms(const float *x, int64_t width, float eps) {
    float squares = 0;
#pragma omp simd reduction(+ : squares)
    EACH(d, width) squares += x[d] * x[d];
    return 1 / sqrtf(squares / width + eps);
}

// The sizes are (tokens, width).
int rms_norm_forward(const int64_t *n, float eps, float *x, float *gain, float *y) {
    int64_t width = n[1];
    for (int64_t t = 0; t < n[0]; t++, x += width, y += width) {
        float scale = inverse_rms(x, width, eps);
        VECTORISED EACH(d, width)
            y[d] = x[d] * scale * gain[d];
    }
    return 0;
}

int rms_norm_backward(const int64_t *n, float eps, float *x, float *gain, float *dy, float *dx,
                      float *dgain) {
    int64_t width = n[1];
    memset(dgain, 0, width * sizeof(float));
    for (int64_t t = 0; t < n[0]; t++, x += width, dy += width, dx += width) {
        float scale = inverse_rms(x, width, eps), along_x = 0;
#pragma omp simd reduction(+ : along_x)
        EACH(d, width) along_x += dy[d] * gain[d] * x[d];
        along_x *= scale * scale / width;
        VECTORISED EACH(d, width) {
            dx[d] = scale * (dy[d] * gain[d] - x[d] * along_x);
            dgain[d] += dy[d] * x[d] * scale;
        }
    }
    return 0;
}

// Computes silu(gate) * x. The size is the number of elements.
int gated_silu_forward(const int64_t *n, float unused, float *gate, float *x, float *y) {
    VECTORISED EACH(i, *n)
        y[i] = gate[i] / (1 + exponential(-gate[i])) * x[i];
    return 0;
}

int gated_silu_backward(const int64_t *n, float unused, float *gate, float *x, float *dy,
                        float *dgate, float *dx) {
    VECTORISED EACH(i, *n) {
        float sigmoid = 1 / (1 + exponential(-gate[i])), silu = gate[i] * sigmoid;
        dgate[i] = dy[i] * x[i] * (sigmoid + silu * (1 - sigmoid));
        dx[i] = dy[i] * silu;
    }
    return 0;
}

// The size is the number of elements.
int silu_forward(const int64_t *n, float unused, float *x, float *y) {
    VECTORISED EACH(i, *n)
        y[i] = x[i] / (1 + exponential(-x[i]));
    return 0;
}

int silu_backward(const int64_t *n, float unused, float *x, float *dy, float *dx) {
    VECTORISED EACH(i, *n) {
        float sigmoid = 1 / (1 + exponential(-x[i]));
        dx[i] = dy[i] * sigmoid * (1 + x[i] * (1 - sigmoid));
    }
    return 0;
}

// Returns the normal distribution function, given exp(-x^2 / 2), to within 1e-7. The formula is
// 7.1.26 in Abramowitz and Stegun's handbook.
static inline float normal(float x, float bell) {
    float t = 1 / (1 + 0.23164189f * fabsf(x));
    float series = 1.421413741f + t * (-1.453152027f + t * 1.061405429f);
    float tail = 0.5f * bell * t * (0.254829592f + t * (-0.284496736f + t * series));
    return x < 0 ? tail : 1 - tail;
}

// The size is the number of elements.
int gelu_forward(const int64_t *n, float unused, float *x, float *y) {
    VECTORISED EACH(i, *n)
        y[i] = x[i] * normal(x[i], exponential(-0.5f * x[i] * x[i]));
    return 0;
}

int gelu_backward(const int64_t *n, float unused, float *x, float *dy, float *dx) {
    VECTORISED EACH(i, *n) {
        float bell = exponential(-0.5f * x[i] * x[i]);
        dx[i] = dy[i] * (normal(x[i], bell) + 0.39894228f * x[i] * bell);
    }
    return 0;
}

// Computes the softmax of each row and its logsumexp. The sizes are (rows, width).
int softmax(const int64_t *n, float unused, float *x, float *y, float *log_sums) {
    int64_t width = n[1];
    for (int64_t t = 0; t < n[0]; t++, x += width, y += width) {
        float top = -INFINITY, total = 0;
#pragma omp simd reduction(max : top)
        EACH(v, width) top = x[v] > top ? x[v] : top;
#pragma omp simd reduction(+ : total)
        EACH(v, width) total += y[v] = exponential(x[v] - top);
        float share = 1 / total;
        VECTORISED EACH(v, width)
            y[v] *= share;
        log_sums[t] = top + logf(total);
    }
    return 0;
}

// Computes a causal depthwise convolution. The sizes are (batch, time, channels, length), and the
// taps are (length, channels), with the last for the current token.
int convolution_forward(const int64_t *n, float unused, float *x, float *taps, float *y) {
    int64_t channels = n[2], last = n[3] - 1;
    for (int64_t t = 0; t < n[0] * n[1]; t++, x += channels, y += channels) {
        memset(y, 0, channels * sizeof(float));
        for (int64_t back = 0; back <= last && back <= t % n[1]; back++) VECTORISED
            EACH(c, channels) y[c] += x[c - back * channels] * taps[(last - back) * channels + c];
    }
    return 0;
}

int convolution_backward(const int64_t *n, float unused, float *x, float *taps, float *dy,
                         float *dx, float *dtaps) {
    int64_t channels = n[2], last = n[3] - 1;
    memset(dtaps, 0, n[3] * channels * sizeof(float));
    for (int64_t t = 0; t < n[0] * n[1]; t++, x += channels, dy += channels, dx += channels) {
        memset(dx, 0, channels * sizeof(float));
        for (int64_t back = 0; back <= last && back <= t % n[1]; back++) VECTORISED
            EACH(c, channels) {
                dx[c - back * channels] += dy[c] * taps[(last - back) * channels + c];
                dtaps[(last - back) * channels + c] += dy[c] * x[c - back * channels];
            }
    }
    return 0;
}

// Computes weighted sums of each token's vectors. The sizes are (tokens, inputs, width, outputs),
// and the weights are (tokens, inputs, outputs).
int mix_forward(const int64_t *n, float unused, float *x, float *weights, float *y) {
    int64_t inputs = n[1], width = n[2], outputs = n[3];
    for (int64_t t = 0; t < n[0]; t++, y += outputs * width) {
        memset(y, 0, outputs * width * sizeof(float));
        for (int64_t i = 0; i < inputs; i++, x += width, weights += outputs)
            EACH(o, outputs) VECTORISED
                EACH(d, width) y[o * width + d] += weights[o] * x[d];
    }
    return 0;
}

int mix_backward(const int64_t *n, float unused, float *x, float *weights, float *dy, float *dx,
                 float *dweights) {
    int64_t inputs = n[1], width = n[2], outputs = n[3];
    for (int64_t t = 0; t < n[0]; t++, dy += outputs * width)
        for (int64_t i = 0; i < inputs; i++, x += width, dx += width) {
            memset(dx, 0, width * sizeof(float));
            EACH(o, outputs) {
                float weight = *weights++, dweight = 0;
#pragma omp simd reduction(+ : dweight)
                EACH(d, width) {
                    dx[d] += weight * dy[o * width + d];
                    dweight += x[d] * dy[o * width + d];
                }
                *dweights++ = dweight;
            }
        }
    return 0;
}

// Subtracts a weighted sum of `count` vectors from x. The weights are `step` apart.
static inline void subtract(float *x, const float *weights, int64_t step, const float *vectors,
                            int64_t count, int64_t width) {
    int64_t d = 0;
    for (; d + 32 <= width; d += 32) {  // This many sums stay in registers.
        Eight sums[4];
        EACH(v, 4) sums[v] = ((Eight *)(x + d))[v];
        EACH(j, count)
            EACH(v, 4) sums[v] -= weights[j * step] * ((Eight *)(vectors + j * width + d))[v];
        EACH(v, 4) ((Eight *)(x + d))[v] = sums[v];
    }
    if (d < width)
        EACH(j, count) VECTORISED
            for (int64_t e = d; e < width; e++) x[e] -= weights[j * step] * vectors[j * width + e];
}

// Solves (I + L) x = b, where L is the part of `lower` below its diagonal. The sizes are (matrices,
// rows, columns).
int solve_forward(const int64_t *n, float unused, float *b, float *lower, float *x) {
    int64_t rows = n[1], width = n[2];
    memcpy(x, b, n[0] * rows * width * sizeof(float));
    for (int64_t m = 0; m < n[0]; m++, x += rows * width, lower += rows * rows)
        EACH(i, rows) subtract(x + i * width, lower + i * rows, 1, x, i, width);
    return 0;
}

// The gradient db solves the transposed system, and dlower is -db x^T below the diagonal.
int solve_backward(const int64_t *n, float unused, float *b, float *lower, float *dx, float *db,
                   float *dlower) {
    int64_t rows = n[1], width = n[2], size = rows * width, one[] = {1, rows, width};
    float x[size], transposed[size];
    memcpy(db, dx, n[0] * size * sizeof(float));
    memset(dlower, 0, n[0] * rows * rows * sizeof(float));
    for (int64_t m = 0; m < n[0]; m++, db += size, lower += rows * rows, dlower += rows * rows) {
        solve_forward(one, 0, b + m * size, lower, x);
        EACH(d, width)
            EACH(i, rows) transposed[d * rows + i] = x[i * width + d];
        for (int64_t i = rows - 1; i > 0; i--) {
            float *db_i = db + i * width;
            subtract(dlower + i * rows, db_i, 1, transposed, width, rows);
            memset(dlower + i * rows + i, 0, (rows - i) * sizeof(float));
            subtract(db_i - width, lower + i * rows + i - 1, rows, db_i, rows - i, width);
        }
    }
    return 0;
}
