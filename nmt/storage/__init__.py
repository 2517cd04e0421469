"""The model directory: weights, metadata, format migrations and the model card."""
