#include "training/position.h"

namespace rtrain {

Value Position::to_value() const {
  Value::Dict sums;
  for (const auto& [name, total] : totals) {
    sums.emplace_back(name, Value::List{total.first, total.second});
  }
  return Value::Dict{{"epoch", epoch},
                     {"step", step},
                     {"sequence", cursor.position},
                     {"chunks_to_skip", cursor.chunks_to_skip},
                     {"steps_since_update", steps_since_update},
                     {"steps_in_epoch", steps_in_epoch},
                     {"frames", frames},
                     {"seconds", seconds},
                     {"audio_seconds", audio_seconds},
                     {"totals", std::move(sums)},
                     {"too_short", Value::dict_of(too_short)},
                     {"data_fingerprints", Value::dict_of(data_fingerprints)},
                     {"order_fingerprint", order_fingerprint}};
}

Position Position::from_value(const Value& value) {
  Position position{.epoch = value.at("epoch").as_int(),
                    .step = value.at("step").as_int(),
                    .cursor = {value.at("sequence").as_int(), value.at("chunks_to_skip").as_int()},
                    .steps_since_update = value.at("steps_since_update").as_int(),
                    .steps_in_epoch = value.at("steps_in_epoch").as_int(),
                    .frames = value.at("frames").as_int(),
                    .seconds = value.at("seconds").as_number()};
  for (const auto& [name, total] : value.at("totals").as_dict()) {
    position.totals[name.as_string()] = {total.as_list().at(0).as_number(), total.as_list().at(1).as_number()};
  }
  // The first release did not write the rest.
  if (value.find("order_fingerprint") != nullptr) {
    position.audio_seconds = value.at("audio_seconds").as_number();
    position.order_fingerprint = value.at("order_fingerprint").as_string();
    for (const auto& [name, count] : value.at("too_short").as_dict()) {
      position.too_short[name.as_string()] = count.as_number();
    }
    for (const auto& [name, fingerprint] : value.at("data_fingerprints").as_dict()) {
      position.data_fingerprints[name.as_string()] = fingerprint.as_string();
    }
  }
  return position;
}

}  // namespace rtrain
