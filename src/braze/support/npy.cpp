#include "braze/support/npy.h"

#include <algorithm>
#include <array>
#include <boost/spirit/home/x3.hpp>
#include <cstring>

#include "braze/support/arithmetic.h"
#include "braze/support/file.h"
#include "braze/support/limits.h"
#include "braze/support/output_guard.h"
#include "braze/support/text.h"

namespace braze {
namespace {

constexpr size_t kVersionBytes = 2;

// "f4" for f32
std::string type_code(DType dtype) {
  const char kind = dtype == DType::kBool ? 'b' : is_float(dtype) ? 'f' : is_unsigned(dtype) ? 'u' : 'i';
  return fmt::format("{}{}", kind, size_of(dtype));
}

struct Header {
  DType dtype = DType::kF32;
  bool big_endian = false;
  bool fortran_order = false;
  Extents extents;
};

DType dtype_of(std::string_view descriptor) {
  const std::string_view code = descriptor.substr(descriptor.find_first_of("<>|=") == 0 ? 1 : 0);
  for (int i = 0; i <= static_cast<int>(DType::kF64); ++i) {
    const auto dtype = static_cast<DType>(i);
    if (dtype != DType::kBF16 && code == type_code(dtype)) return dtype;
  }
  fail("its element type is {}. Save it as bool, integers, or float16, float32 or float64", in_quotes(descriptor));
}

// Reads a Python literal such as {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }.
Header parse_header(std::string_view text) {
  namespace x3 = boost::spirit::x3;
  std::vector<std::string_view> keys;
  std::string descriptor;
  Header header;
  const auto take_descriptor = [&](auto& match) {
    descriptor.assign(x3::_attr(match).begin(), x3::_attr(match).end());
  };
  const auto refuse_records = [] { fail("it holds records. Save one field, as a plain array"); };
  const auto take_extent = [&](auto& match) { header.extents.push_back(x3::_attr(match)); };

  const auto quoted = [](const auto& content) {
    return x3::lexeme[('\'' >> content >> '\'') | ('"' >> content >> '"')];
  };
  const auto items = [](const auto& item) { return -((item % ',') >> -x3::lit(',')); };
  const auto key = [&](const char* name) {
    return quoted(x3::lit(name))[([&, name] { keys.emplace_back(name); })] >> ':';
  };
  const auto type = quoted(x3::raw[*~x3::char_("'\"")][take_descriptor]) | x3::lit('[')[refuse_records];
  const auto order = x3::lit("True")[([&] { header.fortran_order = true; })] | "False";
  const auto extent = x3::uint_parser<int64_t>()[take_extent] >> -x3::lit('L');  // Python 2 wrote its long integers so
  const auto shape = '(' >> items(extent) >> ')';
  const auto entry = (key("descr") >> type) | (key("fortran_order") >> order) | (key("shape") >> shape);

  if (!x3::phrase_parse(text.begin(), text.end(), '{' >> items(entry) >> '}', x3::char_(" \t\r\n")) ||
      !std::ranges::is_permutation(keys, std::array<std::string_view, 3>{"descr", "fortran_order", "shape"})) {
    fail("its header is malformed. Save it again with numpy.save");
  }
  header.dtype = dtype_of(descriptor);
  header.big_endian = descriptor.starts_with('>');
  return header;
}

// Takes the header off the front of `file`.
Header take_header(std::string_view& file) {
  if (file.starts_with("PK")) fail("it is an .npz archive. Save each array with numpy.save");
  if (!kArrayMagic.starts_with(file.substr(0, kArrayMagic.size())))
    fail("it is not an .npy file. Make one with numpy.save");
  const auto take = [&](size_t bytes) {
    if (file.size() < bytes) fail("it is truncated, in its header. Save it again");
    const std::string_view taken = file.substr(0, bytes);
    file.remove_prefix(bytes);
    return taken;
  };
  const int version = static_cast<uint8_t>(take(kArrayMagic.size() + kVersionBytes)[kArrayMagic.size()]);
  if (version < 1 || version > 3) fail("it has format version {}. Save it in version 1, 2 or 3", version);
  const std::string_view length_field = take(version == 1 ? 2 : 4);
  uint32_t length = 0;
  std::memcpy(&length, length_field.data(), length_field.size());
  return parse_header(take(length));
}

void copy_from_fortran_order(std::string_view from, Tensor& tensor) {
  const Extents& extents = tensor.extents();
  const int64_t width = size_of(tensor.dtype());
  for (int64_t source = 0; source < tensor.size(); ++source) {
    int64_t target = 0;
    int64_t rest = source;
    for (const int64_t extent : extents) {
      target = target * extent + rest % extent;
      rest /= extent;
    }
    std::memcpy(tensor.mutable_data() + target * width, &from[source * width], width);
  }
}

Tensor parse_npy(const MappedFile& mapped) {
  std::string_view file = mapped.text();
  const Header header = take_header(file);
  limits::check_extents(header.extents);
  const int64_t width = size_of(header.dtype);
  const int64_t bytes = checked_multiply(element_count(header.extents), width);
  if (std::ssize(file) != bytes) {
    fail("it is {}: {}[{}] takes {} bytes, and it has {}. Save it again",
         std::ssize(file) < bytes ? "truncated" : "too long", name_of(header.dtype), join(header.extents), bytes,
         file.size());
  }
  Tensor tensor(header.dtype, header.extents);
  std::byte* const data = tensor.mutable_data();
  mapped.copy(bytes_of(file), data);
  if (header.fortran_order) copy_from_fortran_order(std::string(tensor.data<char>(), file.size()), tensor);
  if (header.big_endian) {
    for (int64_t at = 0; at < bytes; at += width) std::reverse(data + at, data + at + width);
  }
  // NumPy takes any byte but 0 as true, and C++ only 1.
  if (header.dtype == DType::kBool) {
    std::replace_if(
        data, data + bytes, [](std::byte byte) { return byte != std::byte{0}; }, std::byte{1});
  }
  return tensor;
}

}  // namespace

Tensor read_npy(const std::string& path) {
  const auto file = MappedFile::open(path, "the array");
  try {
    return parse_npy(*file);
  } catch (const Error& error) {
    fail("can't read the array {}: {}.", in_quotes(path), error.what());
  }
}

void write_npy(const std::string& path, const Tensor& tensor) {
  if (tensor.dtype() == DType::kBF16) return write_npy(path, tensor.cast(DType::kF32));
  constexpr int64_t kAlignment = 64;
  constexpr int64_t kPrefixBytes = kArrayMagic.size() + kVersionBytes + 2;
  std::string dictionary = fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}{}), }}",
                                       size_of(tensor.dtype()) == 1 ? '|' : '<', type_code(tensor.dtype()),
                                       join(tensor.extents()), tensor.extents().size() == 1 ? "," : "");
  const int64_t length = round_up(kPrefixBytes + std::ssize(dictionary) + 1, kAlignment) - kPrefixBytes;
  BRAZE_ASSERT(length <= UINT16_MAX);
  dictionary.resize(length - 1, ' ');
  const std::string header = std::string(kArrayMagic) +
                             std::string{'\1', '\0', static_cast<char>(length & 0xFF), static_cast<char>(length >> 8)} +
                             dictionary + '\n';
  OutputGuard().writes(path, FileKind::kArray);
  AtomicFile file(path);
  file.write_at(0, bytes_of(header));
  file.write_at(std::ssize(header), tensor.bytes());
  file.commit();
}

}  // namespace braze
