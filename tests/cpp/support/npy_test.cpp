#include "braze/support/npy.h"

#include <gtest/gtest.h>

#include "braze/support/file.h"
#include "support/fails_with.h"

namespace braze {
namespace {

using namespace std::string_literals;

class Npy : public testing::Test {
 protected:
  Tensor read(const std::string& contents) const {
    write_file(path, contents);
    return read_npy(path);
  }
  Tensor read(const std::string& header, const std::string& data) const {
    return read("\x93NUMPY\1\0"s + static_cast<char>(header.size()) + '\0' + header + data);
  }

  TemporaryFolder folder;
  std::string path = folder / "array.npy";
};

TEST_F(Npy, ReadsWhatItWrites) {
  for (const Extents& extents : {Extents{}, Extents{3}, Extents{0, 2}, Extents{2, 1, 3}}) {
    std::vector<double> values(element_count(extents));
    for (size_t i = 0; i < values.size(); ++i) values[i] = static_cast<double>(i + 1);
    for (const DType dtype : {DType::kBool, DType::kU8, DType::kI16, DType::kI64, DType::kF16, DType::kF64}) {
      const Tensor written = Tensor::from_doubles(dtype, extents, values);
      write_npy(path, written);
      const Tensor read = read_npy(path);
      EXPECT_EQ(read.dtype(), dtype);
      EXPECT_EQ(read.extents(), extents);
      EXPECT_TRUE(std::ranges::equal(read.bytes(), written.bytes()));
    }
  }
}

TEST_F(Npy, ReordersBigEndianFortranData) {
  const Tensor tensor = read("{\"shape\":(2L,3L),'fortran_order':True,'descr':'>i2'}", "\0\1\0\4\0\2\0\5\0\3\0\6"s);
  ASSERT_EQ(tensor.extents(), (Extents{2, 3}));
  for (int i = 0; i < 6; ++i) EXPECT_EQ(tensor.integer_at(i), i + 1);
}

TEST_F(Npy, RefusesEveryTruncation) {
  write_npy(path, Tensor::from_doubles(DType::kF32, {2}, std::vector{1.0, 2.0}));
  const std::string whole = read_file(path, "the array");
  for (size_t size = 0; size < whole.size(); size += 5) {
    EXPECT_TRUE(fails_with([&] { read(whole.substr(0, size)); }, {"array.npy", "truncated"})) << size;
  }
}

TEST_F(Npy, NamesWhatIsWrong) {
  const auto header = [](const std::string& type, const std::string& shape) {
    return "{'descr': " + type + ", 'fortran_order': False, 'shape': " + shape + "}";
  };
  EXPECT_TRUE(fails_with([&] { read("1,2,3\n"); }, {"not an .npy file"}));
  EXPECT_TRUE(fails_with([&] { read("PK\3\4"); }, {".npz"}));
  EXPECT_TRUE(fails_with([&] { read(header("'|O'", "()"), ""); }, {"element type is '|O'"}));
  EXPECT_TRUE(fails_with([&] { read(header("[('a', '<f4')]", "()"), ""); }, {"records"}));
  EXPECT_TRUE(fails_with([&] { read(header("'<f4'", "(-1,)"), ""); }, {"malformed"}));
  EXPECT_TRUE(fails_with([&] { read(header("'<f4'", "(4294967296, 4294967296)"), ""); }, {"limit of 2^48 elements"}));
  EXPECT_TRUE(fails_with([&] { read("{'descr': '<f4'}", ""); }, {"malformed"}));
}

}  // namespace
}  // namespace braze
