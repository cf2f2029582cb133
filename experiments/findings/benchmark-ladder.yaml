# A scaling ladder that starts from the benchmark. Its largest size backtests the prediction from the
# other three. The changes are from the first half of the benchmark's answer key.
name: benchmark-ladder
benchmark: small
scale_up: {flops: [6.25e10, 2.5e11, 1e12, 4e12]}
seeds: 4
checkpoint: {keep: none}
samples: {length: 0}
variants:
  baseline: {}
  relu: {model.mlp: relu}
  learned-positions: {model.position: learned}
  value-residual: {model.mixer: value_residual}
