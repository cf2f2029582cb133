# Ranks built-in ideas on which large runs disagree, at equal compute under the benchmark.
name: disputed
benchmark: small
variants:
  baseline: {}
  qk-norm: {model.mixer: {type: attention, qk_norm: true}}
  attention-gate: {model.mixer: {type: attention, gate: true}}
  squared-relu: {model.mlp: relu2}
  sandwich-norm: {model.placement: sandwich}
  unet: {model.stack: unet}
  multi-token: {model.head: multi_token}
  partial-rope: {model.position: {type: rope, fraction: 0.5}}
  mamba2: {model.mixer: mamba2, model.position: none}
  canon: {model.mixer: canon, model.mlp.with.canon: true}
