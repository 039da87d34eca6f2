"""A learner over a catalogue, whose steps are sublinear in the number of actions."""
