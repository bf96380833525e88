"""The parts of `tf.contrib` that forks of BERT use, with the arguments and variable names of 1.15."""
