"""A trained model in use: opening it, predicting with it and scoring it."""
