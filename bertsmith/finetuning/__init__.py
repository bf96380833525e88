"""Fine-tuning: a file for each task, `finetune` and `compare`."""
