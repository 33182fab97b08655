"""Several stacks on one simulated card."""

import pytest

from club.errors import RolledBack

from support.nvml import IDLE_3090_MIB


@pytest.mark.parametrize(("engine", "used_mib"), [("llamacpp", 4736), ("vllm", IDLE_3090_MIB - 1024)])
def test_the_simulated_card_runs_out_of_memory(memory, engine, used_mib):
    memory.club.switch(memory.add_model("small", 4000, engine))
    assert IDLE_3090_MIB - memory.host.read_cards().working[0].free_mib == used_mib
    with pytest.raises(RolledBack, match="VRAM"):
        memory.club.switch(memory.add_model("large", 24000, engine), force=True)
    assert memory.running() == {"small": memory.port}
