"""llama-server's slots as files, in the folder that `--slot-save-path` names."""

from http import HTTPStatus

from club.engines.client import Client, ServerError

LIMIT_S = 120
_PROBE = " ".join(map(str, range(40)))  # long enough for the engine to make a checkpoint in it


def save(client: Client, slot: int, file: str) -> int:
    """Returns how many tokens the slot holds."""
    return client.call(f"/slots/{slot}?action=save", {"filename": file}, lambda body: int(body["n_saved"]), LIMIT_S)


def restore(client: Client, slot: int, file: str) -> int:
    path = f"/slots/{slot}?action=restore"
    return client.call(path, {"filename": file}, lambda body: int(body["n_restored"]), LIMIT_S)


def reuses_saved_slots(client: Client, file: str) -> bool:
    """Tries it in slot 0, since a build that reuses nothing reports success all the same.

    A next turn never continues the last reply token for token. To go back a little, a hybrid or sliding-window model
    needs a checkpoint, and older builds leave those out of the file.
    """

    def cached_tokens(prompt: str, may_use_cache: bool) -> int:
        body = {"prompt": prompt, "n_predict": 4, "ignore_eos": True, "temperature": 0}
        body |= client.engine.slot_fields(0, may_use_cache)
        return client.call("/completion", body, lambda reply: int(reply["timings"]["cache_n"]), LIMIT_S)

    cached_tokens(_PROBE, may_use_cache=False)
    try:
        saved = save(client, 0, file)
    except ServerError as error:
        if error.status != HTTPStatus.NOT_IMPLEMENTED:  # as an older build answers when it has a vision projector
            raise
        return False
    cached_tokens("Hello", may_use_cache=False)  # drops the checkpoints, as a restart would
    restore(client, 0, file)
    return cached_tokens(f"{_PROBE}; stop counting.", may_use_cache=True) > saved / 2
