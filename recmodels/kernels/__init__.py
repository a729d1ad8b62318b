"""Compiled CPU kernels for the steps of long trainings. Each has a plain twin in torch, against which it is tested.

Numba compiles them when they are first called, with no C compiler, and keeps the result on disk.
"""
