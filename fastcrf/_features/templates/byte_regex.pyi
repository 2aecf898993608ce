from fastcrf._features.templates.spelling import Function

class ByteRegex(Function):
    def __init__(self, pattern: bytes, gives_match: bool) -> None: ...
