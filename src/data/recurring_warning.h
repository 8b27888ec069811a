#pragma once

#include <string>
#include <string_view>

// As `warn_once`, for what could be said in other words of every recording or every epoch. Warnings with the same ID
// and `topic` count as one matter.
namespace rtrain {

void warn_first_time(std::string_view id, const std::string& topic, const std::string& text);
// Where each text names another culprit.
void warn_few_times(std::string_view id, const std::string& topic, const std::string& text);

}  // namespace rtrain
