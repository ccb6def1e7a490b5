"""Reading the folders that CSVLogger and TensorBoard write, as if they were runs."""
