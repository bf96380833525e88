"""What a pretraining record is, and how records are found, masked, packed and fed to a model."""
