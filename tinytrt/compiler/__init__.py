"""From a graph of ops to a program that runs: the pipeline, its cache, and eager evaluation."""
