// A request is three messages: the library's path, the target and the source. Its answer is two: an error, which may be
// empty, and the image.
#include "braze/tuner/nvrtc_process.h"

#include <cstring>

#include "braze/support/error.h"
#include "braze/support/shared_library.h"
#include "braze/tuner/worker.h"

namespace braze {

std::string NvrtcProcess::build(const Toolchain& nvrtc, const std::string& source, const Target& target) {
  try {
    if (!process_) start_worker(process_, {kBuildingArgument});
  } catch (const Error& failure) {
    on_fallback_(fmt::format("a worker can't start: {}", failure.what()));
    return nvrtc.build(source, target);
  }
  const Channel channel = process_->channel();
  channel.send(nvrtc.library_path());
  channel.send(target.name);
  channel.send(source);
  const std::optional<std::string> error = channel.receive();
  std::optional<std::string> image = channel.receive();
  if (error && !error->empty()) fail("{}", *error);
  if (image) return *std::move(image);
  const int signal = process_->stop();
  process_.reset();
  on_fallback_(fmt::format("a worker died ({}).", signal != 0 ? strsignal(signal) : "it exited"));
  return nvrtc.build(source, target);
}

void serve_builds(const Channel& channel) {
  channel.send(worker_greeting());
  std::unique_ptr<Toolchain> nvrtc;
  while (const std::optional<std::string> library = channel.receive()) {
    const std::optional<std::string> target = channel.receive();
    const std::optional<std::string> source = channel.receive();
    if (!target || !source) return;
    std::string error;
    std::string image;
    try {
      // Whoever then asks for the library by name gets this one.
      if (!nvrtc) SharedLibrary::open({*library}, "{}");
      if (!nvrtc) nvrtc = find_toolchain(ToolchainKind::kNvrtc);
      image = nvrtc->build(*source, target_named(*target));
    } catch (const Error& failure) {
      error = failure.what();
    }
    channel.send(error);
    channel.send(image);
  }
}

}  // namespace braze
