"""One frozen, typed request for each use case.

A request's field is the only declaration of an option. Its flag, its key in an experiment file,
its keyword argument and their documentation are all made from it.
"""
