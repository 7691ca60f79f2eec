"""Each task's pipeline, which turns an image into a model's input and its output into a prediction."""
