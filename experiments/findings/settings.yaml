# Which choice makes a small model judge position encodings as a large one does? Each setting changes
# one thing in the benchmark. Large runs find both variants about 0.05 nats worse than RoPE.
name: settings
benchmark: small
budget: {steps: 793}
train: {lr: 0.014} # This lies between the three variants' best learning rates.
seeds: [300, 301, 302]
checkpoint: {keep: none}
samples: {length: 0}
across:
  benchmark: {}
  characters: {data.tokenizer: char}
  vocabulary-4096: {data.vocab_size: 4096}
  context-256: {model.context: 256, train.batch_size: 4}
  layers-8: {model.layers: 8}
  heads-2: {model.heads: 2}
  adamw: {train.optimizer: {type: adamw, weight_decay: 0.1}, train.lr: 0.004}
  steps-2379: {budget.steps: 2379, train.lr: 0.01}
  canon: {model.mixer: canon}
variants:
  rope: {}
  learned: {model.position: learned}
  relative: {model.position: relative}
