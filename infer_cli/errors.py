"""The errors that users are meant to see."""


class InferError(Exception):
    """Something failed. `message` names the cause and `fix` says what to do."""

    exit_code = 1

    def __init__(self, message: str, fix: str = "") -> None:
        super().__init__(f"{message}\n{fix}" if fix else message)
        self.message = message
        self.fix = fix


class BadInput(InferError):
    """The input is wrong, or describes a plan that cannot work."""

    exit_code = 2


class NoAccount(InferError):
    """No AWS region or credentials are configured at all."""


class StepError(Exception):
    """One step of a download or a boot failed. Its caller adds the context and the fix."""
