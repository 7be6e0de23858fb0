// The trusted half: it decides what the VMM may see, and starts it.
#include <cstdio>
#include <exception>
#include <stockade/jail.hpp>

int main(int argc, char** argv) try {
    std::vector<std::string> args(argv + 1, argv + argc);
    stockade::JailConfig jail;
    jail.no_jail = !args.empty() && args.front() == "--no-jail";
    if (jail.no_jail) args.erase(args.begin());
    if (args.size() != 4) {
        std::fputs("usage: example-vmm-spawner [--no-jail] VMM FOLDER FILE FILE\n", stderr);
        return 2;
    }

    jail.profile = stockade::Profile::vmm;
    jail.add_readonly_bind_mount(args[1], "/shared");
    stockade::SpawnConfig vmm(args[0], {args[2], args[3]});
    return stockade::spawn(vmm.with_jail_config(jail)).wait();
} catch (const std::exception& error) {
    std::fprintf(stderr, "example-vmm-spawner: %s\n", error.what());
    return 1;
}
