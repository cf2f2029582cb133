# Backtests ablate's predictions of effects at larger scale. Many changes are each trained at four
# model sizes, which span a factor of 64 in compute.
name: ladders
data: {corpus: english-novels, vocab_size: 96, max_validation: 5e4}
model:
  {layers: 2, heads: 2, width: 32, context: 32, zero_init_outputs: true}
model.parametrization: {type: mup, base_width: 32}
train:
  optimizer: {type: muon, momentum: 0.9, matrix_lr_ratio: 3}
  schedule: {type: wsd, decay: 0.6}
  warmup: 0
  batch_size: 16
  lr: 1e-2
scale_up: {flops: [6.25e9, 2.5e10, 1e11, 4e11], tokens_per_parameter: 12, tuned_rungs: 2}
tune: {train.lr: auto}
eval: {every: 100000}
samples: {length: 0}
seeds: 4
baseline: classic
variants:
  classic: {}
  llama: {model: {norm: rmsnorm, mlp: swiglu, position: rope}}
  relu2: {model.mlp: relu2}
  parallel: {model.placement: parallel}
  tied-head: {model.tie_head: true}
  multi-query: {model.mixer.kv_heads: 1}
  relative: {model.position: relative}
  adamw: {train: {optimizer: adamw, warmup: 0.05}, model.zero_init_outputs: false}
  gelu: {model.mlp: gelu}
  swiglu: {model.mlp: swiglu}
  geglu: {model.mlp: geglu}
  rmsnorm: {model.norm: rmsnorm}
  rope: {model.position: rope, eval.extrapolate: 4}
  no-positions: {model.position: none}
  sinusoidal: {model.position: sinusoidal, eval.extrapolate: 4}
  alibi: {model.position: alibi, eval.extrapolate: 4}
  qk-norm: {model.mixer.qk_norm: true}
  warm-up: {train.warmup: 0.05}
  post-norm: {model.placement: post}
  post-norm-warm-up: {model.placement: post, train.warmup: 0.05}
  llama-mamba2: {model: {norm: rmsnorm, mlp: swiglu, position: none, mixer: mamba2}}
  llama-canon:
    model: {norm: rmsnorm, mlp: swiglu, position: rope, mixer: canon}
    model.mlp.with.canon: true
  llama-split-qkv:
    model: {norm: rmsnorm, mlp: swiglu, position: rope}
    train.optimizer.split_qkv: true
  llama-value-embeddings:
    model: {norm: rmsnorm, mlp: swiglu, position: rope, mixer: value_embeddings}
