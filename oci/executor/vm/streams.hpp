// The engine's end of a guest process's streams.
#pragma once

#include "bundle/spec/spec.hpp"
#include "runtime/sys/terminal.hpp"
#include "runtime/vm/frame.hpp"

namespace stockade::oci::in_vm {

// Output and errors that go to one place travel as one stream, which keeps their order.
vm::Streams streams_of(const std::optional<bundle::Process>& process);

// A terminal of the host that passes every byte on unchanged, since the guest's does the editing.
// Empty if the process has none.
sys::Pseudoterminal open_terminal(const std::optional<bundle::Process>& process);

// Nothing if there is no terminal, or it has no size.
std::optional<bundle::ConsoleSize> size_of(FdRef terminal);

}  // namespace stockade::oci::in_vm
