#FlexBuffers would otherwise need libflatbuffers, for parsing numbers out of strings, which is never asked of it here.
set_source_files_properties(import / tflite /
                                tflite.cc PROPERTIES COMPILE_DEFINITIONS FLATBUFFERS_LOCALE_INDEPENDENT = 0)
