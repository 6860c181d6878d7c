// An XML document's elements and attributes, through Expat.
#pragma once

#include <map>
#include <string>

#include "base/memory.h"

namespace ingot::openvino {

struct Element {
  /// An empty element if there is none.
  const Element& child(std::string_view wanted) const;
  /// Empty if there is none.
  std::string_view operator[](std::string_view attribute) const;

  std::string tag;
  std::map<std::string, std::string, std::less<>> attributes;
  CountedVector<Element> children;
};

/// The root. `charge` counts the text that it holds.
Element parse_xml(std::string_view text, MemoryCharge& charge);

}  // namespace ingot::openvino
