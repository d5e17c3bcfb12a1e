package shop;

import org.springframework.stereotype.Component;

@Component
class NoStock implements Stock {
    @Override
    public String level(String item) {
        return "unknown";
    }
}
