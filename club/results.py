"""The types that the methods of `Club` return, for annotations. Their fields are the keys of the JSON output."""

from lazy_loader import attach_stub

# results.pyi lists them. Each lies beside the code that makes it, which is imported only when the type is asked for.
__getattr__, __dir__, __all__ = attach_stub("club", __file__)
