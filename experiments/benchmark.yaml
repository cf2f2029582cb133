# Tests one idea in the setting whose agreement with large runs has been measured.
benchmark: small # or medium, which is for a GPU and has no record yet
variants:
  baseline: {}
  mine: {model.mixer: value_residual} # put your own change here
