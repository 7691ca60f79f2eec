"""The pictures that `explain` draws: Grad-CAM, class-token attention, and the input under each of MVN's norms."""
