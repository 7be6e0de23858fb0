// What a guest boots: a distribution's kernel, and an initramfs made of our own program and the
// few modules that reach the host.
#pragma once

#include <string>
#include <string_view>

#include "runtime/vm/kernel.hpp"

namespace stockade::vm {

// The names under which the guest's kernel starts our program.
inline constexpr std::string_view guest_init_path = "/stockade-guest";
inline constexpr std::string_view guest_modprobe_path = "/stockade-modprobe";

struct Image {
    std::string kernel;
    std::string initramfs;
};

// The files in `cache`, built if they are not there. Any number of callers may ask at once.
// `extra_initramfs`, if given, is unpacked before ours.
Image find_image(const Kernel& kernel, const std::string& extra_initramfs,
                 const std::string& cache);

}  // namespace stockade::vm
