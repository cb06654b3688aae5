"""Counts what the GPU kernels of fixed probes do, without a card. A count catches waste; it is no measure of speed."""
