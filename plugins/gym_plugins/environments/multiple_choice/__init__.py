"""The `multiple_choice` environment, the `mcqa` preset, and the benchmarks MMLU, MMLU-Pro and GPQA."""
