"""Getting inputs, outputs and weights to and from the device."""
