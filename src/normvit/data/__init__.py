"""Reading images and data sets, and the order and augmentation of batches."""
