"""From a plant to a controller, with a verdict on it."""
