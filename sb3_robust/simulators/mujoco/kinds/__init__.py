"""What each kind of physical parameter means in an ``MjModel``, as functions that do not modify the model."""
