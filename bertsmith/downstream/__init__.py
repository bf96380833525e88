"""Using a pretrained model: fine-tuning, prediction and a look inside."""
