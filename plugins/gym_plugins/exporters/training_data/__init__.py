"""The exporters `sft` and `dpo`."""
