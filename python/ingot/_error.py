class Error(RuntimeError):
    """The one exception that Ingot raises. Its message names the file or node and the cause.

    `code` is one of invalid_argument, invalid_model, unsupported, io, device, out_of_memory, limit_exceeded, cancelled
    and internal.
    """

    def __init__(self, message: str, code: str = "invalid_argument") -> None:
        super().__init__(message)
        self.code = code
