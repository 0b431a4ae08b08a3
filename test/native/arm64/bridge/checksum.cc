// checksum FILE OFFSET LENGTH: reads the range as a drive does, and prints its CRC32C by instruction and by table.
#include <cstdio>
#include <vector>

#include "io/blocks.h"
#include "io/direct_file.h"

int main(int, char** arguments) {
  using namespace deltafin::io;
  std::vector<uint8_t> bytes(std::stoul(arguments[3]));
  DirectFile file;
  const Room room{bytes.data(), bytes.data() + bytes.size()};
  if (file.open(arguments[1]) != 0 || file.read(std::stoul(arguments[2]), bytes.size(), bytes.data(), room) != 0)
    return 1;
  std::printf("%u %u\n", crc32c(bytes.data(), bytes.size()), crc32cPortable(bytes.data(), bytes.size()));
}
