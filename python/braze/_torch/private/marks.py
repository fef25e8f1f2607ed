"""A storage's copy-on-write mark, which PyTorch clears whenever it hands out a writable pointer."""

import threading

import torch

is_marked = torch._C._is_cow_tensor  # type: ignore[attr-defined]


def mark(tensor: torch.Tensor, was_just_written: bool) -> bool | None:
    """Says whether it did. None means that it never can, as PyTorch did not allocate the memory."""
    # Marking must not race with a thread that goes on writing.
    if was_just_written and threading.active_count() > 1:
        return False
    storage = tensor.untyped_storage()
    # An array of NumPy's holds a tensor of its own, fixes the size, and writes without asking.
    if not storage.resizable() and torch._C._storage_Use_Count(storage._cdata) > 2:
        return False
    try:
        torch._lazy_clone(tensor.detach())  # With the clone gone, a write copies nothing.
    except RuntimeError:
        return None
    return True


def _address_without_const(tensor: torch.Tensor) -> int:
    start: int = torch._C._data_address(tensor)  # type: ignore[attr-defined]
    return start + int(tensor.storage_offset()) * tensor.itemsize


# Unlike data_ptr, it leaves the mark.
address = getattr(torch.Tensor, "const_data_ptr", _address_without_const)
