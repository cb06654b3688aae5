"""The back end that `torch.compile(backend="rlxc")` finds by entry point.

backend -> translate -> lowerings, decompositions, sampling -> builder      when a graph is compiled
        -> call -> weights                                                  each time it is run
"""
