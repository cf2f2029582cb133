# Tests why the benchmark errs on some changes of its answer key. These runs explain the errors, and
# must never be used to refit the benchmark. All take its steps, at its baseline's learning rate.
name: causes
benchmark: small
budget: {steps: 793}
train: {lr: 0.022}
seeds: [300, 301, 302, 303, 304]
checkpoint: {keep: none}
samples: {length: 0}
variants:
  baseline: {}
  # Which biases win? The head's can hold the tokens' frequencies. With RoPE, those of the queries
  # and keys let a head attend by position alone.
  head-bias: {model.bias: {head: true}}
  block-biases: {model.bias: {qkv: true, attention_out: true, mlp: true}}
  qkv-biases: {model.bias: {qkv: true}}
  # Do post-norm and parallel blocks win because four layers are too few?
  deep: {model.layers: 12}
  deep-post-norm: {model: {layers: 12, placement: post}}
  deep-parallel: {model: {layers: 12, placement: parallel}}
  # Does untying win because the head outweighs the dropped layer? With 576 tokens they are equal.
  tied: {data.vocab_size: 576, model.tie_head: true}
  untied-and-shallower: {data.vocab_size: 576, model.layers: 3}
