"""The maps that `explain` draws: Grad-CAM, class attention, and an image under each norm."""
