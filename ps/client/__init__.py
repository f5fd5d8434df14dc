"""The side of the parameter server that workers and the driver use."""
