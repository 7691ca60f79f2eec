"""Works out a training job from the user's settings, the data and the machine. Nothing here trains or writes."""
