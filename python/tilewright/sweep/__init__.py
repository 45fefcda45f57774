"""tilewright-sweep: compiles a model at every combination of some settings."""
