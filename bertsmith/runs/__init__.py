"""What the training commands share: the plan of a run, its life in a folder, and what it leaves there."""
