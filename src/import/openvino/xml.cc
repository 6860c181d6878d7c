#include "import/openvino/xml.h"

#include <expat.h>

#include <algorithm>
#include <cstring>

#include "base/opened_library.h"
#include "ingot/library.h"

namespace ingot::openvino {
namespace {

const OpenedLibrary& expat() {
  static const OpenedLibrary library("libexpat.so.1", "libexpat1");
  return library;
}

struct XmlReader {
  /// No exception may cross Expat's frames.
  template <class Work>
  static void guarded(void* user, const Work& work) {
    auto& self = *static_cast<XmlReader*>(user);
    try {
      if (!self.failure) work(self);
    } catch (...) {
      self.failure = std::current_exception();
      self.stop(self.parser, XML_FALSE);
    }
  }

  static void begin(void* user, const char* tag, const char** attributes) {
    guarded(user, [&](XmlReader& self) {
      INGOT_CHECK(std::ssize(self.open) <= limits().nesting, limit_exceeded, "elements are nested past the limit of {}",
                  limits().nesting);
      Element& element = self.open.emplace_back(Element{tag});
      for (; *attributes; attributes += 2) {
        self.charge.add(std::strlen(attributes[0]) + std::strlen(attributes[1]) + 128);
        element.attributes[attributes[0]] = attributes[1];
      }
    });
  }

  static void end(void* user, const char* /*tag*/) {
    guarded(user, [](XmlReader& self) {
      self.open.end()[-2].children.push_back(std::move(self.open.back()));
      self.open.pop_back();
    });
  }

  static void refuse_type(void* user, const char* /*name*/, const char* /*system*/, const char* /*id*/,
                          int /*subset*/) {
    guarded(user, [](XmlReader&) { fail(ErrorCode::invalid_model, "is not OpenVINO's IR: it has a DOCTYPE"); });
  }

  XML_Parser parser;
  MemoryCharge& charge;
  decltype(XML_StopParser)* stop = INGOT_LIBRARY_FUNCTION(expat(), XML_StopParser);
  std::vector<Element> open = std::vector<Element>(1);  ///< The first holds the root.
  std::exception_ptr failure = {};
};

}  // namespace

const Element& Element::child(std::string_view wanted) const {
  static const Element none;
  const auto found = std::ranges::find(children, wanted, &Element::tag);
  return found == children.end() ? none : *found;
}

std::string_view Element::operator[](std::string_view attribute) const {
  const auto found = attributes.find(attribute);
  return found == attributes.end() ? std::string_view("") : found->second;
}

Element parse_xml(std::string_view text, MemoryCharge& charge) {
  INGOT_CHECK(text.size() < 1U << 30, limit_exceeded, "is past the limit of 1 GiB for XML");
  const std::unique_ptr<XML_ParserStruct, void (*)(XML_Parser)> parser(
      INGOT_LIBRARY_FUNCTION(expat(), XML_ParserCreate)(nullptr), INGOT_LIBRARY_FUNCTION(expat(), XML_ParserFree));
  if (!parser) throw std::bad_alloc();
  XmlReader reader{parser.get(), charge};
  INGOT_LIBRARY_FUNCTION(expat(), XML_SetUserData)(parser.get(), &reader);
  INGOT_LIBRARY_FUNCTION(expat(), XML_SetElementHandler)(parser.get(), XmlReader::begin, XmlReader::end);
  INGOT_LIBRARY_FUNCTION(expat(), XML_SetStartDoctypeDeclHandler)(parser.get(), XmlReader::refuse_type);
  const XML_Status status =
      INGOT_LIBRARY_FUNCTION(expat(), XML_Parse)(parser.get(), text.data(), static_cast<int>(text.size()), XML_TRUE);
  if (reader.failure) std::rethrow_exception(reader.failure);
  INGOT_CHECK(
      status == XML_STATUS_OK, invalid_model, "cut short, or not XML: {} on line {}",
      INGOT_LIBRARY_FUNCTION(expat(), XML_ErrorString)(INGOT_LIBRARY_FUNCTION(expat(), XML_GetErrorCode)(parser.get())),
      INGOT_LIBRARY_FUNCTION(expat(), XML_GetCurrentLineNumber)(parser.get()));
  return std::move(reader.open[0].children.at(0));
}

}  // namespace ingot::openvino
