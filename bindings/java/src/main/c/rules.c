// Rules built in code.
#include "convert.h"

static void free_settings(const rsl_setting *settings, size_t count) {
    for (size_t at = 0; settings && at < count; at++) {
        free((void *)settings[at].items);
        free_settings(settings[at].entries, settings[at].count);
    }
    free((void *)settings);
}

// Reads what Rule.write wrote. False after an exception; what was read must be freed either way.
static bool read_settings(JNIEnv *env, packet *in, const rsl_setting **out, size_t *count) {
    *count = (size_t)read_number(in);
    rsl_setting *settings = allocate(env, *count, sizeof *settings);
    bool is_read = (*out = settings) != NULL;
    for (size_t at = 0; is_read && at < *count; at++) {
        rsl_setting *setting = &settings[at];
        setting->key = read_text(in);
        setting->kind = (rsl_value_kind)read_number(in);
        if (setting->kind == RSL_VALUE_TEXT) {
            setting->text = read_text(in);
        } else if (setting->kind == RSL_VALUE_LIST) {
            is_read = (setting->items = read_texts(env, in, &setting->count)) != NULL;
        } else if (setting->kind == RSL_VALUE_TABLE) {
            is_read = read_settings(env, in, &setting->entries, &setting->count);
        } else {
            int64_t bits = read_number(in);
            memcpy(&setting->number, &bits, sizeof bits);
        }
    }
    return is_read;
}

METHOD(jbyteArray, buildRules, jbyteArray array) {
    packet in;
    if (!open_whole_packet(env, array, &in)) return NULL;
    size_t count = (size_t)read_number(&in);
    rsl_rule *rules = allocate(env, count, sizeof *rules);
    bool is_read = rules != NULL;
    for (size_t at = 0; is_read && at < count; at++) {
        rules[at].kind = read_text(&in);
        is_read = read_settings(env, &in, &rules[at].settings, &rules[at].setting_count);
    }
    rsl_string toml;
    rsl_error *error;
    if (is_read) rsl_rules_build(rules, count, &toml, &error);
    for (size_t at = 0; rules && at < count; at++) {
        free_settings(rules[at].settings, rules[at].setting_count);
    }
    free(rules);
    close_packet(&in);
    return is_read ? take_string(env, native, &toml, error) : NULL;
}
