#pragma once

namespace stockade::jail {

// For a jailed process that leads a session with a terminal. Ctrl-Z cannot stop a session leader,
// since no parent in its session could continue it. So this forks, and returns only in the child,
// which is the terminal's foreground job. The leader forwards its signals to that child, stops
// when it stops, and exits with its exit code.
void fork_terminal_job();

}  // namespace stockade::jail
