# Writes OUTPUT, which defines embedded_files() as the text of FILES, each named by its path below ROOT.
set(rows "")
foreach(path IN LISTS FILES)
  file(READ ${path} text)
  file(RELATIVE_PATH name ${ROOT} ${path})
  string(APPEND rows "      {\"${name}\", R\"embedded(${text})embedded\"},\n")
endforeach()
file(WRITE ${OUTPUT} "#include \"braze/backends/embedded_files.h\"

std::span<const braze::EmbeddedFile> braze::embedded_files() {
  static constexpr EmbeddedFile kFiles[] = {
${rows}  };
  return kFiles;
}
")
